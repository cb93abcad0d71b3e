"""From whatever the user has to decoded, labelled images.

A reader gives a `Listing`, which has labels but no pixels yet, so that a set can be cut before it is
decoded. Decoding gives an `ImageSet`, the only type that training and scoring know.
"""
