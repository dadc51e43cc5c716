"""Builds the image from the installed packages, which serves a wheel and a checkout alike."""

import hashlib
import os
import shutil
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

from docker.errors import BuildError, ImageNotFound
from testcontainers.core.image import DockerImage

from kafkalite.api.errors import StartError
from kafkalite_zk import jars

_PLACE_OF_PACKAGE = {
    "kafkalite": "kafkalite",
    "kafkalite_zk": "zk/kafkalite_zk",
    "pyspark_kafkalite": "spark_connector/pyspark_kafkalite",
}
_BUILT = shutil.ignore_patterns("__pycache__", "*.so", "*.c", jars.FOLDER)


def write_context(folder: Path) -> None:
    """Lays the source out as the repository has it. In a checkout, image/ holds links to its files."""
    for package, place in _PLACE_OF_PACKAGE.items():
        shutil.copytree(str(files(package)), folder / place, ignore=_BUILT)
    for file in Path(__file__).with_name("image").iterdir():
        shutil.copyfile(file, folder / file.name.removesuffix(".in"))


def build_image(docker_client_kw: dict[str, Any] | None) -> str:
    """Gives its name, which is a digest of the source. So it is kept, and built again only after a change."""
    base = os.environ.get("KAFKALITE_BASE_IMAGE", "")
    with tempfile.TemporaryDirectory(prefix="kafkalite-image-") as folder:
        write_context(Path(folder))
        name = f"kafkalite:{_digest(Path(folder), base)}"
        image = DockerImage(
            folder, docker_client_kw, tag=name, clean_up=False, buildargs={"BASE_IMAGE": base} if base else {}
        )
        try:
            image.get_docker_client().client.images.get(name)
        except ImageNotFound:
            _build(image)
        finally:
            image.remove()  # without clean_up, this only closes its client
    return name


def _build(image: DockerImage) -> None:
    try:
        image.build()
    except BuildError as error:
        log = "".join(entry.get("stream", "") for entry in error.build_log).splitlines()
        raise StartError("\n".join([f"The image could not be built: {error.msg}", *log[-20:]])) from None


def _digest(folder: Path, base: str) -> str:
    digest = hashlib.sha256(base.encode())
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        digest.update(bytes(path.relative_to(folder)) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]
