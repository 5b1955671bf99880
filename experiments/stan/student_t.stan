// Workload D. z holds the coefficients, log sigma, log(nu - 2) and delta.
data {
  int n;
  vector[n] x;
  vector[n] y;
}
parameters {
  vector[6] z;
}
model {
  real nu = 2 + exp(z[4]);
  real squared = nu * exp(2 * z[3]);
  vector[n] errors = y - z[1] - z[2] * x;
  vector[n] spread = squared + square(errors);
  vector[n] score = errors .* ((nu + 1) ./ spread - (nu - 2) / squared);
  z[1:3] ~ normal(0, 10);
  z[4] ~ normal(log(2), 1);
  z[5:6] ~ normal(0, 0.2);
  target += n * (lgamma((nu + 1) / 2) - lgamma(nu / 2) + nu / 2 * log(squared));
  target += -(nu + 1) / 2 * sum(log(spread));
  1 ~ bernoulli_logit((2 * z[5] + 2 * z[6] * x) .* score);
}
