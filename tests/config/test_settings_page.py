"""Every setting has a description, and docs/reference/settings.md is what the schema generates."""

import runpy
from pathlib import Path

from recsys_spark.config.schema import Config

SCRIPT = Path(__file__).parents[2] / "scripts" / "settings-page"


def test_every_section_and_field_has_a_description():
    schema = Config.model_json_schema()
    described = {}
    for name, section in {"Config": schema, **schema["$defs"]}.items():
        described[name] = section
        described |= {f"{name}.{key}": field for key, field in section["properties"].items()}

    missing = [name for name, entry in described.items() if not entry.get("description")]

    assert missing == []


def test_the_settings_page_is_up_to_date():
    script = runpy.run_path(str(SCRIPT))

    stored = script["PAGE"].read_text(encoding="utf-8")

    assert stored == script["page"](), "Run scripts/settings-page, and commit the page."
