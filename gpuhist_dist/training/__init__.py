"""The one boosting loop, which every rank runs, and the record that the caller keeps of it."""
