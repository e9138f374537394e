"""What users would otherwise assemble. Each is a program: BOOTSTRAP INPUT OUTPUT K."""
