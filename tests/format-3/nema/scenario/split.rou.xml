<routes>
  <flow id="ew" from="ec" to="cw" end="300" period="exp(0.1)" departLane="best"/>
  <flow id="we" from="wc" to="ce" end="300" period="exp(0.1)" departLane="best"/>
  <flow id="es" from="ec" to="cs" end="300" period="exp(0.03)" departLane="best"/>
  <flow id="wn" from="wc" to="cn" end="300" period="exp(0.03)" departLane="best"/>
  <flow id="ns" from="nc" to="cs" end="300" period="exp(0.04)" departLane="best"/>
  <flow id="sn" from="sc" to="cn" end="300" period="exp(0.04)" departLane="best"/>
  <flow id="ne" from="nc" to="ce" end="300" period="exp(0.02)" departLane="best"/>
  <flow id="sw" from="sc" to="cw" end="300" period="exp(0.02)" departLane="best"/>
</routes>
