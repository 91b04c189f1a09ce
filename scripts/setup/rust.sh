# shellcheck shell=sh
# Puts a Rust that is new enough on PATH. Changes no shell profile, and no default toolchain.

oldest_rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)

have_rust() {
    minor=$(cargo --version 2>/dev/null | sed -n 's/^cargo 1\.\([0-9]*\).*/\1/p')
    [ "${minor:-0}" -ge "$(echo "$oldest_rust" | cut -d. -f2)" ]
}

provide_rust() {
    have_rust && return
    PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    hash -r
    have_rust && return
    if have rustup; then
        export RUSTUP_TOOLCHAIN=stable
        RUSTUP_AUTO_INSTALL=0 have_rust && return
        say "installing stable Rust with rustup: Plait needs $oldest_rust or later"
        rustup toolchain install stable --profile minimal --no-self-update >&2
    else
        have curl || want curl "curl ca-certificates" curl curl
        install_wanted
        say "installing Rust with rustup, in ${CARGO_HOME:-$HOME/.cargo}"
        installer=$(curl --proto =https -fsSL https://sh.rustup.rs) ||
            die "cannot download rustup. Install Rust $oldest_rust or later, and try again"
        printf '%s\n' "$installer" | RUSTUP_INIT_SKIP_PATH_CHECK=yes \
            sh -s -- -y --profile minimal --no-modify-path >&2
        hash -r
    fi
    have_rust || die "Rust $oldest_rust or later is missing. Put its cargo on PATH, and try again"
}
