"""Operations on curves themselves: smoothing, depth, registration, products."""
