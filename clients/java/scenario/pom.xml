<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>haulyard</groupId>
    <artifactId>haulyard-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>haulyard-scenario</artifactId>
  <description>Uses the client's jar against real servers: tests/clients/run java</description>

  <dependencies>
    <dependency>
      <groupId>haulyard</groupId>
      <artifactId>haulyard</artifactId>
      <version>${project.version}</version>
    </dependency>
  </dependencies>
</project>
