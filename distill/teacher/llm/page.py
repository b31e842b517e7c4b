"""One static HTML file for an episode, to step through its calls."""

import base64
import io
import json
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from distill.demos.demonstration import Demonstration
from distill.demos.maps import Scene, draw
from distill.teacher.llm.dialogue import Exchange, fill
from nlrl.experiment.files import write_text

PAGES_FOLDER = "episodes"


def write_page(path: Path, demo: Demonstration, exchanges: Sequence[Exchange]) -> None:
    """With a picture of the map at each of `exchanges`."""
    frame = exchanges[-1].scene  # The map only grows, so this holds all the others.
    calls = [
        (exchange, _as_png(exchange.scene, frame), _indented(exchange.reply.text))
        for exchange in exchanges
    ]
    systems = {exchange.tier: exchange.request.system for exchange in exchanges}
    path.parent.mkdir(exist_ok=True)
    write_text(path, fill("page.html", demo=demo, calls=calls, systems=systems))


def _as_png(scene: Scene, frame: Scene) -> str:
    content = io.BytesIO()
    Image.fromarray(draw(scene, frame)).save(content, "PNG")
    return base64.b64encode(content.getvalue()).decode()


def _indented(text: str) -> str:
    try:
        indented = json.dumps(json.loads(text), indent=2, ensure_ascii=False)
    except (ValueError, RecursionError):
        return text
    return indented.encode(errors="replace").decode()
