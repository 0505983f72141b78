"""What rleval tells its users: errors, notes, and their own text shown safely."""
