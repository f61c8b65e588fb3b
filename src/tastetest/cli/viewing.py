"""The command that opens the page."""

import threading
import webbrowser
from argparse import Namespace

from ..core.errors import UsageError, log
from ..present.web.library import Library, Reading
from ..store.runs import check_not_a_run, locate
from .exit_codes import DONE
from .reading import comparing_options, experiments_folder, project_folder


def view(arguments: Namespace) -> int:
    """`tastetest view`."""
    if arguments.html and arguments.port:
        raise UsageError("--html writes a file and serves nothing, so it takes no --port. Leave one out.")
    folder = experiments_folder(arguments)
    if arguments.out and not arguments.out.is_dir():
        raise UsageError(f"There is no folder {arguments.out}. Give --out the parent of experiments/.")
    given = [locate(name, folder) for name in arguments.runs]
    reading = Reading(arguments.metrics, arguments.encoding, comparing_options(arguments))
    library = Library(folder, project_folder(arguments), given, reading)
    selection = library.select(library.given) if given else None  # so that a mistake is told here, and not in the page

    if arguments.html:
        from ..present.web.offline import write_folder, write_report

        check_not_a_run(arguments.html, library.paths().values())
        if selection:
            write_report(arguments.html, selection, library.corrected(selection))
        else:
            write_folder(arguments.html, library)
        log.info(f"Saved: {arguments.html}")
        return DONE

    from ..present.web.server import serve

    def announce(address: str) -> None:
        print(address, flush=True)
        log.info("The page is at that address, on this computer only. Ctrl-C stops it.")
        if not arguments.no_browser:  # in a thread, since some browsers hold the call until they close
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    serve(library, arguments.port or 0, announce)
    return DONE
