"""Gaussian processes that learn their kernel.

fit          `fit_gp`: chooses a method by size, learns, and solves
starts       the default kernel, and first guesses taken from the data
family       the covariances that a vector of parameters stands for, and their derivatives
scoring      the optimiser
blocks       the exact likelihood, of all the rows or of blocks of them
innovations  a likelihood's derivatives from prediction errors, for the next two
vecchia      the likelihood of each row given its neighbours
state_space  the exact likelihood and posterior of a series, by a Kalman filter
kriging      predictions from the nearest rows
laplace      the likelihood and posterior of a classifier
model        `GaussianProcess`, and `samples` the functions drawn from it
"""
