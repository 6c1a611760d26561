"""The differences between TVM 0.25, 0.26 and 0.27, behind the words of 0.27. TVM's own classes are left as they are.

`ir` reads nodes, `making` makes them, `traversal` walks and rewrites them, `saving` turns them into JSON, and
`transforms` has the passes and checks that have moved.
"""
