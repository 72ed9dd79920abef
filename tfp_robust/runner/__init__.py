"""Settings, jobs and the records that they leave."""
