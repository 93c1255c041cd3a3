<?xml version="1.0" encoding="UTF-8"?>
<!-- Turns off Fast DDS's type lookup, and changes nothing else. See docs/ros.md. -->
<profiles xmlns="http://www.eprosima.com">
  <participant profile_name="ferro_learn_ros" is_default_profile="true">
    <rtps>
      <propertiesPolicy>
        <properties>
          <property><name>fastdds.type_propagation</name><value>registration_only</value></property>
        </properties>
      </propertiesPolicy>
    </rtps>
  </participant>
</profiles>
