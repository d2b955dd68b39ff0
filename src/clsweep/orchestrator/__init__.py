"""From a sweep file to trials on Ray, a sweep folder, MLflow and a report."""
