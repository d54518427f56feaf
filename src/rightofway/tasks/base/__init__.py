"""The protocols that every task implements, and the logic that tasks share."""
