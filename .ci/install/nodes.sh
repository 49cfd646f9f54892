# sshd, sudo, network namespaces, systemd's unit checker, and CRIU.
need_packages openssh-server openssh-client iproute2 util-linux mount python3 systemd sudo procps

# Debian 12's CRIU 3.17 cannot restore on recent kernels, so Debian 13's runs through its own loader.
bash .ci/debian13.sh criu
root=$PWD/.tools/debian13
libraries=$root/usr/lib/$(uname -m)-linux-gnu
mkdir -p .tools/bin
cat >.tools/bin/criu <<END
#!/bin/sh
exec "$(echo "$libraries"/ld-linux-*)" --library-path "$libraries" "$root/usr/sbin/criu" "\$@"
END
chmod +x .tools/bin/criu
