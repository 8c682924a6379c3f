"""Whether secondary indexes suit the values that they hold."""
