# shellcheck shell=sh
# Points ROCKSDB_LIB_DIR at one RocksDB that every checkout and profile on this machine shares.
# Left to itself, cargo would spend twenty minutes on it for each of them.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/plait
# librocksdb-sys has the version of the RocksDB that it binds after a plus sign.
rocksdb_version=$(sed -n '/^name = "librocksdb-sys"/{n;s/.*+\(.*\)"/\1/p;}' Cargo.lock)
prebuilt=$cache/rocksdb-$rocksdb_version
compiled=$cache/rocksdb-$rocksdb_version-source

provide_rocksdb() {
    [ -z "${ROCKSDB_LIB_DIR:-}" ] || return 0
    if ! have_prebuilt && ! have_compiled; then
        mkdir -p "$cache"
        (
            # Another checkout may be at it, and then there is nothing left to do.
            if have flock; then flock 9; fi
            have_prebuilt || have_compiled || fetch_prebuilt || compile_rocksdb
        ) 9>"$cache/rocksdb.lock"
    fi
    if have_prebuilt; then
        export ROCKSDB_LIB_DIR="$prebuilt/lib"
    else
        export ROCKSDB_LIB_DIR="$compiled/lib" ROCKSDB_STATIC=1
    fi
}

# For a binary that is to run elsewhere. conda-forge's needs conda-forge's other libraries.
provide_static_rocksdb() {
    if [ -z "${ROCKSDB_LIB_DIR:-}" ]; then
        mkdir -p "$cache"
        have_compiled || (
            if have flock; then flock 9; fi
            have_compiled || compile_rocksdb
        ) 9>"$cache/rocksdb.lock"
        ROCKSDB_LIB_DIR=$compiled/lib
    elif [ ! -f "$ROCKSDB_LIB_DIR/librocksdb.a" ] || [ -d "$ROCKSDB_LIB_DIR/../conda-meta" ]; then
        die "ROCKSDB_LIB_DIR has no librocksdb.a that was built from source. Unset it, and try again"
    fi
    export ROCKSDB_LIB_DIR ROCKSDB_STATIC=1
}

# A package's record is written after its files, and after those of the packages that it needs.
have_prebuilt() { ls "$prebuilt/conda-meta/rocksdb-$rocksdb_version"-*.json >/dev/null 2>&1; }
have_compiled() { [ -f "$compiled/lib/librocksdb.a" ]; }

fetch_prebuilt() {
    have micromamba || return 1
    say "installing RocksDB $rocksdb_version from conda-forge, in $prebuilt"
    rm -rf "$prebuilt"
    micromamba create --quiet --yes --prefix "$prebuilt" --override-channels -c conda-forge \
        "rocksdb=$rocksdb_version" >&2 && return
    say "that failed, so RocksDB will be compiled"
    rm -rf "$prebuilt"
    return 1
}

# librocksdb-sys uses the processor's CRC instructions only if Rust's target features name them.
crc_flags() {
    cpu_has() { grep -qw "$1" /proc/cpuinfo 2>/dev/null; }
    if cpu_has sse4_2 && cpu_has pclmulqdq; then
        echo -Ctarget-feature=+sse4.2,+pclmulqdq
    elif cpu_has crc32 && cpu_has aes && [ "$(uname -m)" = aarch64 ]; then
        echo -Ctarget-feature=+crc,+aes
    fi
}

# Lets librocksdb-sys build its own source, so that the library is the one it would have linked.
compile_rocksdb() {
    say "compiling RocksDB $rocksdb_version in $compiled."
    say "This happens once on each machine, and takes about twenty minutes on two cores."
    RUSTFLAGS=$(crc_flags) CARGO_PROFILE_RELEASE_DEBUG=false CARGO_PROFILE_RELEASE_LTO=false \
        cargo build --release --locked --package librocksdb-sys --target-dir "$compiled/build" >&2 ||
        die "RocksDB did not compile. It needs a compiler with C++20, such as GCC 11 or later"
    library=$(find "$compiled/build" -name librocksdb.a | head -n 1)
    [ -n "$library" ] || die "the build left no librocksdb.a in $compiled/build"
    mkdir -p "$compiled/lib"
    # A rename, so that an interrupted build never looks finished.
    mv "$library" "$compiled/lib/librocksdb.a"
    rm -rf "$compiled/build"
}
