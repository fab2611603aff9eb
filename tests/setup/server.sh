# shellcheck shell=bash
# A client, two proxies and a metrics checker for the server's tests, and the tools that make test disks.

conda_install grpcurl grpcurl
apt_unpack nginx nginx
apt_unpack haproxy haproxy
apt_unpack promtool "$(apt-cache show promtool >/dev/null 2>&1 && echo promtool || echo prometheus)"
expose grpcurl/bin/grpcurl nginx/usr/sbin/nginx haproxy/usr/sbin/haproxy promtool/usr/bin/promtool
apt_install curl e2fsprogs mount
