# shellcheck shell=bash
# The public IP tables are packed with xz.
[ -z "${HAULYARD_PUBLIC_DATA:-}" ] || apt_install xz-utils
