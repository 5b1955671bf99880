// Workload C. The logits of the cells are factor * z.
data {
  int cells;
  matrix[cells, cells] factor;
  array[cells] int counts;
}
parameters {
  vector[cells] z;
}
model {
  z ~ std_normal();
  counts ~ multinomial_logit(factor * z);
}
