"""From whatever the user has to labelled images.

A reader gives a `Listing`, which has labels but no pixels yet, so that a set can be cut before it is decoded.
`Examples` are what a network learns from: pixels, or embeddings.
"""
