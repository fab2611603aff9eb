# shellcheck shell=bash
# IpLocate's peers. The maxminddb crate and the ip2region searcher, xdb-parse, come with cargo.
pip_install duckdb 'duckdb~=2.0.0'
