"""Prints the OpenAPI description. It is the same for every app."""

import json

from tunarag_service.app import create_app
from tunarag_service.demo import demo_tunable

if __name__ == "__main__":
    print(json.dumps(create_app(demo_tunable(), db=":memory:", token="a", ui_token="b").openapi(), indent=2))
