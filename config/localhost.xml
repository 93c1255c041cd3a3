<?xml version="1.0" encoding="UTF-8"?>
<!-- Keeps Fast DDS on this computer, without shared memory or type lookup.
     See "DDS middleware" in docs/ros.md. -->
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>loopback</transport_id>
      <type>UDPv4</type>
      <interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>
      <maxInitialPeersRange>32</maxInitialPeersRange>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="localhost" is_default_profile="true">
    <rtps>
      <useBuiltinTransports>false</useBuiltinTransports>
      <userTransports><transport_id>loopback</transport_id></userTransports>
      <builtin>
        <!-- A unicast locator, however empty, takes the place of the multicast one. -->
        <metatrafficUnicastLocatorList><locator/></metatrafficUnicastLocatorList>
        <initialPeersList>
          <locator><udpv4><address>127.0.0.1</address></udpv4></locator>
        </initialPeersList>
      </builtin>
      <propertiesPolicy>
        <properties>
          <property><name>fastdds.type_propagation</name><value>registration_only</value></property>
        </properties>
      </propertiesPolicy>
    </rtps>
  </participant>
</profiles>
