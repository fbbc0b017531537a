#!/usr/bin/env bash
# The time and peak memory of `inventory apply` and of the tool's commands, for each number of
# lines given. Needs GNU time.
set -euo pipefail
cd "$(dirname "$0")/.."
cargo build --quiet --release --all-features --bins --examples
PATH="$PWD/target/release:$PWD/target/release/examples:$PATH"

scratch=$(mktemp -d "$PWD/target/programs.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

measure() {
    command time --output figures --format '%e s, %M KiB' "$@" > /dev/null 2> errors || cat errors
    printf '  %-44s %s\n' "$*" "$(cat figures)"
}

for lines in "${@:?give one or more numbers of lines}"; do
    echo "$lines lines with random keys of 36 bytes:"
    awk -v lines="$lines" 'function hex() { return sprintf("%04x", rand() * 65536) } BEGIN {
        for (n = 0; n < lines; n++) {
            key = hex() hex() "-" hex() "-" hex() "-" hex() "-" hex() hex() hex()
            printf "{\"scope\":\"shop-1\",\"id\":\"%s\",\"kind\":\"adjust\",\"item\":\"item-%d\",\"delta\":1}\n", key, rand() * 1000
        }
    }' > input
    measure inventory apply store input
    echo "  $(($(du -k store | cut -f 1) * 1024 / lines)) bytes a receipt on disk, $(($(wc -c < store) / lines)) of the file's length"
    measure counterfoil get store shop-1 "$(head -n 1 input | cut -d '"' -f 8)"
    # Without its first blocks, all of the file has to be searched.
    cp store damaged && dd if=/dev/zero of=damaged bs=4096 count=2 conv=notrunc status=none
    for command in "stats store" "history store shop-1" "verify store" "backup store backup" \
        "restore backup restored" "export store -o export" "import imported export" \
        "salvage damaged salvaged --accept-lost-ids" "compact store"; do
        # shellcheck disable=SC2086
        measure counterfoil $command
    done
    rm -f ./*
done
