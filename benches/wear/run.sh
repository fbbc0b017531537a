#!/usr/bin/env bash
# Runs the benchmark `wear` at four paces on three filesystems. Each run has a loop device of its own, so they all
# run at once. Needs root and btrfs-progs.
#
# Usage: benches/wear/run.sh [MINUTES]
set -euo pipefail
cd "$(dirname "$0")/../.."
minutes=${1:-60}
cargo bench --quiet --bench wear --no-run

scratch=$(mktemp -d "${CARGO_TARGET_DIR:-$PWD/target}/wear.XXXXXX")
trap 'umount --lazy --quiet "$scratch"/*/ || true; rm -rf "$scratch"' EXIT

# Left to itself, ext4 would go on zeroing its tables during the run.
ext4="mkfs.ext4 -q -b 4096 -E lazy_itable_init=0,lazy_journal_init=0"
declare -A formats=([ext4]=$ext4 [ext4-without-journal]="$ext4 -O ^has_journal" [btrfs]="mkfs.btrfs -q")
runs=()
for filesystem in "${!formats[@]}"; do
    for per_minute in 1 30 120 600; do
        directory=$scratch/$filesystem-$per_minute
        truncate --size 2G "$directory.image"
        ${formats[$filesystem]} "$directory.image" > /dev/null
        mount --mkdir -o loop "$directory.image" "$directory"
        cargo bench --quiet --bench wear -- "$directory" --per-minute $per_minute --minutes "$minutes" |
            sed "s/^/$filesystem, /" &
        runs+=($!)
    done
done
for run in "${runs[@]}"; do wait "$run"; done
