# shellcheck shell=sh
# Installs the system's packages, with apt-get, dnf or Homebrew.

say() { echo "setup: $*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "there is no sudo here. Run this as root, and then try again: $*"
    fi
}

# want WHAT APT_PACKAGES DNF_PACKAGES BREW_PACKAGES
wanted='' apt_packages='' dnf_packages='' brew_packages=''
want() {
    wanted="${wanted:+$wanted, }$1"
    apt_packages="$apt_packages $2" dnf_packages="$dnf_packages $3" brew_packages="$brew_packages $4"
}

# The lists of packages are split into words on purpose.
# shellcheck disable=SC2086
install_wanted() {
    [ -n "$wanted" ] || return 0
    if have apt-get; then
        say "installing $wanted:$apt_packages"
        # One broken source fails the update, though the others may have all that is needed.
        as_root apt-get update -qq >&2 || say "apt-get update failed; trying with the lists at hand"
        as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq -y --no-install-recommends $apt_packages >&2
    elif have dnf; then
        say "installing $wanted:$dnf_packages"
        as_root dnf install -y $dnf_packages >&2
    elif have brew; then
        say "installing $wanted:$brew_packages"
        brew install $brew_packages >&2
    else
        die "there is no apt-get, dnf or brew here. Install $wanted, and try again"
    fi
    wanted='' apt_packages='' dnf_packages='' brew_packages=''
}

# RocksDB's bindings are generated with it. These are the places where bindgen looks.
have_libclang() {
    for folder in "${LIBCLANG_PATH:-/nowhere}" /usr/lib/llvm*/lib /usr/lib/*-linux-gnu /usr/lib64 \
        /usr/lib /usr/local/lib "$(llvm-config --libdir 2>/dev/null || echo /nowhere)"; do
        for library in "$folder"/libclang.so* "$folder"/libclang-[0-9]*.so*; do
            [ ! -e "$library" ] || return 0
        done
    done
    [ -f "${LIBCLANG_PATH:-}" ]
}

provide_compilers() {
    if [ "$(uname -s)" = Darwin ]; then
        xcode-select -p >/dev/null 2>&1 ||
            die "a C++ compiler and libclang are missing. Run xcode-select --install, and try again"
        provide_protoc_on_macos
        return
    fi
    if ! have cc || ! have c++; then
        want "a C++ compiler" g++ gcc-c++ gcc
    fi
    have_libclang || want libclang libclang-dev clang-devel llvm
    install_wanted
}

# The tests run the examples in the docs, which use these.
provide_example_tools() {
    for tool in curl jq kcat; do
        have "$tool" || want "$tool" "$tool" "$tool" "$tool"
    done
    install_wanted
}

# The raft crate needs protoc 3, and brings its own for every platform but this one.
provide_protoc_on_macos() {
    [ "$(uname -m)" = arm64 ] && [ -z "${PROTOC:-}" ] || return 0
    have brew || die "protoc 3 is missing. Install it, set PROTOC to its path, and try again"
    PROTOC=$(brew --prefix)/opt/protobuf@21/bin/protoc
    [ -x "$PROTOC" ] || want "protoc 3" '' '' protobuf@21
    install_wanted
    export PROTOC
}
