// Workload F. z holds the coefficients, the log of the shape and delta.
functions {
  vector score(vector standard, real shape, real shift, real spread) {
    return shape * expm1(standard) - expm1(standard / shape - shift) / spread;
  }
}
data {
  int n;
  vector[n] x;
  vector[n] y;
  vector[64] nodes;
  vector[64] weights;
  vector[16] points;
  matrix[16, 16] fit;
}
transformed data {
  vector[2] ends = [min(x), max(x)]';
}
parameters {
  vector[5] z;
}
model {
  real shape = exp(z[3]);
  real shift = lgamma(1 + 1 / shape);
  real spread = expm1(lgamma(1 + 2 / shape) - 2 * shift);
  real reach = max(abs(z[4] + z[5] * ends)) + 0.01;
  vector[n] tilts = z[4] + z[5] * x;
  vector[n] standard = shape * (y - z[2] * x + (shift - z[1]));
  vector[16] terms = fit * log1p(tanh(points * (reach * score(nodes, shape, shift, spread))') * weights);
  vector[n] scaled = tilts / reach;
  vector[n] masses = rep_vector(terms[1], n);
  for (place in 2:16) {
    masses = fma(masses, scaled, terms[place]);
  }
  z[1:3] ~ normal(0, 10);
  z[4:5] ~ normal(0, 0.2);
  target += n * z[3] + sum(standard) - sum(exp(standard)) - sum(masses);
  1 ~ bernoulli_logit(2 * tilts .* score(standard, shape, shift, spread));
}
