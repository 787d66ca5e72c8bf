"""`python -P conda_forge.py PREFIX SPEC...` installs packages from conda-forge, and from no other channel.

It is a process of its own, so that no test inherits rattler's threads or lends it a running event loop.
Certificates and proxies come from the environment: SSL_CERT_FILE, HTTPS_PROXY and the like.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

import rattler


async def install(prefix, specs):
    # Beside the prefix, so that the files can be linked into it and need no copy.
    with tempfile.TemporaryDirectory(dir=prefix.parent) as cache:
        client = rattler.Client.default_client()
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(Path(cache, "index"), client=client),
            virtual_packages=rattler.VirtualPackage.detect(),
            channel_relations="disabled",
        )
        await rattler.install(records, prefix, Path(cache, "packages"), client=client, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
