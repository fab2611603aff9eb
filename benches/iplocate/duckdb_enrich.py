"""Enriches a file with DuckDB's ASOF join, and prints the seconds that it took.

usage: duckdb_enrich.py TABLE INPUT OUTPUT

Starting Python is not counted, the order of rows is not kept, and the output is not synced.
"""

import sys
import time

import duckdb

QUERY = """
COPY (
    SELECT visits.* EXCLUDE (number), country, province, city, idc
    FROM (
        SELECT * EXCLUDE (octets),
            octets[1] * 16777216 + octets[2] * 65536 + octets[3] * 256 + octets[4] AS number
        FROM (
            SELECT *, string_split(ip, '.')::UINTEGER[] AS octets
            FROM read_csv($input, header = true, delim = ',', all_varchar = true)
        )
    ) AS visits
    ASOF LEFT JOIN read_csv($table, header = true, types = {'first': 'UINTEGER'}) AS ranges
    ON visits.number >= ranges.first
) TO $output (HEADER)
"""


def main() -> None:
    _, table, visits, output = sys.argv
    start = time.perf_counter()
    connection = duckdb.connect(config={"preserve_insertion_order": False})
    connection.execute("SET enable_progress_bar = false")
    connection.execute(QUERY, {"table": table, "input": visits, "output": output})
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
