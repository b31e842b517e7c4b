"""One static HTML file for an episode, to step through its calls."""

import base64
import io
import json
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from distill.teacher.demonstration import Demonstration
from distill.teacher.llm.dialogue import Exchange
from distill.teacher.llm.texts import fill
from distill.teacher.picture import Scene, draw
from nlrl.experiment.files import write_text

PAGES_FOLDER = "episodes"


def write_page(path: Path, shown: Demonstration, exchanges: Sequence[Exchange]) -> None:
    frame = exchanges[-1].scene  # The map only grows, so this holds all the others.
    calls = [
        (exchange, _as_png(exchange.scene, frame), _indented(exchange.reply.text))
        for exchange in exchanges
    ]
    systems = {exchange.tier: exchange.request.system for exchange in exchanges}
    path.parent.mkdir(exist_ok=True)
    write_text(path, fill("page.html", shown=shown, calls=calls, systems=systems))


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
