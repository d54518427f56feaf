"""Components that the learners share."""
