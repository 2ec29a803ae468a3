"""Builds the package for colcon and for pip. Name, version and licence come from package.xml."""

from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup

MANIFEST = ElementTree.parse("package.xml")
PACKAGE = MANIFEST.findtext("name")
SHARE = Path("share") / PACKAGE
DATA_SUFFIXES = (
    "safetensors",
    "md",
    "cu",
    "cuh",
    "h",
    "yaml",
    "xml",
    "json",
    "html",
    "j2",
    "css",
    "js",
)


def shared_files(folder: str, *patterns: str) -> list[tuple[str, list[str]]]:
    """The `data_files` entries that put a folder's matching files under share/."""
    paths = sorted(path for pattern in patterns for path in Path(folder).rglob(pattern))
    return [(str(SHARE / path.parent), [str(path)]) for path in paths]


setup(
    name=PACKAGE,
    version=MANIFEST.findtext("version"),
    description=MANIFEST.findtext("description"),
    license=MANIFEST.findtext("license"),
    maintainer=MANIFEST.findtext("maintainer"),
    python_requires=">=3.10",
    packages=find_packages(include=[PACKAGE, f"{PACKAGE}.*"]),
    # Ubuntu 22.04's setuptools has no `**`, so one level of data folders is spelt out.
    package_data={"": [f"{folder}*.{end}" for end in DATA_SUFFIXES for folder in ("", "*/")]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{PACKAGE}"]),
        (str(SHARE), ["package.xml"]),
        (str(SHARE / "hook"), ["resource/evsr_path.dsv"]),
        *shared_files("launch", "*.launch.py"),
        *shared_files("config", "*.yaml", "*.rviz"),
    ],
    zip_safe=False,
    install_requires=[
        "aedat>=2.3",
        "av>=17",
        "jinja2>=3.0",
        "llvmlite>=0.43",
        "lz4>=4",
        "matplotlib>=3.5",
        "mcap>=1.2.1",
        "numba>=0.60",
        "numpy>=1.26",
        "opencv-python-headless>=4.11",
        "pillow>=9.1",
        "pydantic>=2.7",
        "pyyaml>=6",
        "rich>=14.3",
        "rosbags>=0.11",
        "safetensors>=0.4",
        "torch>=2.6",
        "typer>=0.29",
        "zstandard>=0.19",
    ],
    extras_require={
        "cuda": ["cupy-cuda13x>=13.6"],
        "cuda12": ["cupy-cuda12x>=13.6"],
        "lpips": ["lpips>=0.1.4"],
        "vgg": ["huggingface-hub"],
        "test": ["hypothesis", "pytest", "scikit-image"],
    },
    entry_points={
        "console_scripts": [
            "evsr = evsr_ros.cli.main:main",
            "evsr_node = evsr_ros.ros.node:main",
            "evsr_replayer = evsr_ros.ros.executables:replayer",
            "evsr_scorer = evsr_ros.ros.executables:scorer",
            "evsr_tracker = evsr_ros.ros.executables:tracker",
        ]
    },
)
