<!-- Without this, Cassandra's tools mix debug lines into their output. -->
<configuration>
  <root level="OFF"/>
</configuration>
