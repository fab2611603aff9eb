"""Installs conda-forge packages into a directory: conda_install.py DIR SPEC..."""

import asyncio
import os
import sys

import rattler


async def install(directory: str, specs: list[str]) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(records, directory, show_progress=False)


asyncio.run(install(sys.argv[1], sys.argv[2:]))
# rattler's threads can crash an interpreter that is shutting down.
os._exit(0)
