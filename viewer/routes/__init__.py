"""What each route answers. Every function here takes a question, and gives what JSON can hold."""
