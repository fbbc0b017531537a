#!/usr/bin/env bash
# The threads, wake-ups, memory and size of a minimal daemon, which is built as a crate of its own.
#
# Usage: benches/footprint/run.sh [SECONDS]
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
seconds=${1:-300}
crate=${CARGO_TARGET_DIR:-$root/target}/footprint
mkdir -p "$crate"
cd "$crate"
cp "$root/Cargo.lock" .
cat > Cargo.toml << END
[package]
name = "footprint"
edition = "2024"

[[bin]]
name = "footprint"
path = "$root/benches/footprint/daemon.rs"

[dependencies]
counterfoil = { path = "$root" }

[profile.release]
strip = true

[profile.small]
inherits = "release"
opt-level = "s"
lto = true
codegen-units = 1
panic = "abort"

[workspace]
END
for profile in release small; do
    cargo build --quiet --profile $profile --target-dir built
    echo "$(stat -c %s built/$profile/footprint) bytes, stripped, with the profile $profile"
done
crates() { cargo tree --prefix none --edges "$1" | cut -d' ' -f1,2 | sort -u | grep -vc '^footprint '; }
echo "$(crates normal,no-proc-macro) crates are linked, and $(crates normal,build) are built"

rm -f store
built/release/footprint store &
daemon=$!
trap 'kill $daemon' EXIT
switches() { cat /proc/$daemon/task/*/status | awk '/ctxt_switches/ { all += $2 } END { print all }'; }
# This lets the sale's commit get its second copy, and the first look for damage end.
sleep 90
before=$(switches)
sleep "$seconds"
echo "$(($(switches) - before)) wake-ups in $seconds s"
cat /proc/$daemon/task/*/comm | sort | uniq -c
grep -E 'VmRSS|RssAnon' /proc/$daemon/status
