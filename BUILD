# The workspace root. README.md says what each folder holds.
