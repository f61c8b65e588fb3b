"""A reply that fits a schema. test_evals.py has its own copy, because `tastetest new` ships that file alone."""

FORMATS = {"date": "2026-01-31", "date-time": "2026-01-31T12:00:00Z", "time": "12:00:00Z"}


def example(schema, root):
    """The simplest value that fits a JSON schema."""
    if "$ref" in schema:
        return example(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "anyOf" in schema or "enum" in schema:
        return schema["enum"][0] if "enum" in schema else example(schema["anyOf"][0], root)
    if schema["type"] == "object":
        return {name: example(field, root) for name, field in schema["properties"].items()}
    if schema["type"] == "array":
        return [example(schema["items"], root)]
    if schema.get("format") in FORMATS:
        return FORMATS[schema["format"]]
    return {"string": "text", "boolean": True}.get(schema["type"], schema.get("minimum", 1))
