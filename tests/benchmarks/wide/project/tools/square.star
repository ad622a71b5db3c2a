def square(number = 0):
    """Square a number."""
    return number * number
