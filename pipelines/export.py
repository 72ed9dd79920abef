"""Write a trained model as a SavedModel that needs only TensorFlow."""

from pathlib import Path

from pipelines._command import Parser, one_line_errors
from tfp_robust.quiet import import_tensorflow_quietly


def main(arguments: list[str] | None = None) -> None:
    """Export the model that the command line names."""
    parser = Parser("export", __doc__)
    parser.add_argument(
        "--model", type=Path, required=True, metavar="MODEL_DIR", help="a model's folder under saved_models/"
    )
    parser.add_argument(
        "--to", type=Path, required=True, metavar="DIR", help="the SavedModel goes to DIR/1/, then DIR/2/"
    )
    parser.add_argument(
        "--architecture", default=None, metavar="MODULE:NAME", help="the function that made a model of your own"
    )
    options = parser.parse_args(arguments)
    with one_line_errors():
        import_tensorflow_quietly()
        from tfp_robust import models

        model = models.load(options.model, architecture=options.architecture)
        print(f"SavedModel: {models.export(model, options.to)}")


if __name__ == "__main__":
    main()
