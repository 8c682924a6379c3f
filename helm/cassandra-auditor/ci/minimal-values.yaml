cassandra:
  hosts: shop-dc1-service
