"""Local search by derivatives: many independent descents, one in each row of a generation."""
