"""Tables, figures and documents that know no study. Nothing here loads TensorFlow."""
