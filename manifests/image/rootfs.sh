#!/usr/bin/env bash
# Lays out the image's files, on Debian: rootfs.sh BINARIES DESTINATION
set -euo pipefail
built=$1 root=$2

install -D -t "$root/usr/bin" "$built"/{lattice,lattice-agent,lattice-controller}

libraries=$(ldd "$root"/usr/bin/* | grep -v ':$' | grep -o '/[^ ]*' | sort -u)
glibc=$(dirname "$(grep '/libc\.so' <<<"$libraries")")
# The host's NVML is loaded at run time, and needs the last four.
for library in $libraries "$glibc"/{libdl.so.2,libm.so.6,libpthread.so.0,librt.so.1}; do
  install -D "$library" "$root$library"
done

install -D -m 644 {,"$root"}/etc/ssl/certs/ca-certificates.crt
install -d -m 1777 "$root/tmp"
printf 'root:x:0:0::/:\nlattice:x:65532:65532::/:\n' >"$root/etc/passwd"
