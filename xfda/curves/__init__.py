"""Operations on curves: labelled in, labelled out."""
