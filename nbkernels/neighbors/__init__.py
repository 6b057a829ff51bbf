"""Methods that look at the rows near a point, in the distance that a kernel induces."""
