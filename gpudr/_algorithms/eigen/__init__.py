"""The leading eigenpairs of symmetric matrices and operators."""
