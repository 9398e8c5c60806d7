"""The options that `load` and `capacity` share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Urls = Annotated[
    list[str],
    Argument(metavar="URL...", help="http, https, grpc or grpcs. Several share the load."),
]
Body = Annotated[
    list[Path] | None,
    Option(
        metavar="FILE", help="A request body, or a folder of them. Repeatable; they are cycled."
    ),
]
Expect = Annotated[
    Path | None, Option(metavar="FILE", help="The right reply. JSON compares by value.")
]
Method = Annotated[str | None, Option(help="By default POST with a body, GET without.")]
Header = Annotated[
    list[str] | None, Option("--header", "-H", metavar="K:V", help="Repeatable. Never stored.")
]
Protocol = Annotated[str | None, Option(help="Call a model server in this protocol.")]
ModelName = Annotated[str | None, Option(help="The model's name on that server.")]
Model = Annotated[str | None, Option(metavar="FILE", help="Check its replies against this model.")]
Data = Annotated[Path | None, Option(metavar="FILE", help="Inputs for it; otherwise random ones.")]
Batch = Annotated[int, Option(help="Rows in each of its requests.")]
Timeout = Annotated[str, Option(metavar="TIME", help="For each request.")]
Connections = Annotated[
    int | None, Option(help="By default one per request in flight for HTTP, and 4 for gRPC.")
]
Threads = Annotated[int, Option(help="Generator threads.")]
Seed = Annotated[int, Option(help="For Poisson arrivals.")]
CaCert = Annotated[Path | None, Option(metavar="FILE", help="Trust this CA, in PEM.")]
Cert = Annotated[Path | None, Option(metavar="FILE", help="A client certificate, in PEM.")]
Key = Annotated[Path | None, Option(metavar="FILE", help="Its private key, in PEM.")]
Insecure = Annotated[bool, Option("--insecure", help="Do not verify the server's certificate.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Generate the load on this Dask cluster.")
]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="Store the run, for `report` and `compare`.")
]
