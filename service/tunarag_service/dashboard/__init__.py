"""Pages that show studies down to each answer, and the HTML report that shares their templates."""
