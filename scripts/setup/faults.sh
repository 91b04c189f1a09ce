# shellcheck shell=sh
# Installs what the fault tests cut networks and power with. Without root they are skipped.

provide_fault_tools() {
    [ "$(uname -s)" = Linux ] && [ "$(id -u)" = 0 ] || return 0
    have ip || want ip iproute2 iproute ''
    have nft || want nft nftables nftables ''
    have mkfs.ext4 || want mkfs.ext4 e2fsprogs e2fsprogs ''
    have mount || want mount mount util-linux ''
    install_wanted
}
