# shellcheck shell=bash
# Four FTP servers. Debian's three conflict with each other, so they are only unpacked.

apt_unpack vsftpd vsftpd
apt_unpack proftpd proftpd-core proftpd-mod-crypto
apt_unpack pure-ftpd pure-ftpd pure-ftpd-common
pip_install pyftpdlib 'pyftpdlib[ssl]~=2.1'
expose vsftpd/usr/sbin/vsftpd proftpd/usr/sbin/proftpd pure-ftpd/usr/sbin/pure-ftpd pure-ftpd/usr/bin/pure-pw
apt_install util-linux
